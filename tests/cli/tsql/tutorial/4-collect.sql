-- A job that collects each shop's count of orders into one table, which its first run makes.
DECLARE @command nvarchar(max) = N'SELECT $(job_execution_id) AS run, current_database() AS shop, ';
SET @command = @command + N'count(*) AS orders FROM orders';

EXEC jobs.sp_add_job @job_name = 'CountOrders';
EXEC jobs.sp_add_jobstep @job_name = 'CountOrders', @step_name = 'count', @command = @command,
    @credential_name = 'runner', @target_group_name = 'Shops', @retry_attempts = 0,
    @output_type = 'SqlDatabase', @output_credential_name = 'runner', @output_server_name = 'main',
    @output_database_name = 'reports', @output_table_name = 'order_counts';

EXEC jobs.sp_start_job 'CountOrders';
GO

WHILE (SELECT TOP 1 end_time FROM jobs.job_executions
       WHERE job_name = 'CountOrders' AND step_id IS NULL ORDER BY create_time DESC) IS NULL
BEGIN
    WAITFOR DELAY '00:00:00.100'
END
GO
